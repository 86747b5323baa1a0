# Mends what makes a result of the released code wrong. The default.
# Every run starts from these settings, so the backbone, the method and the suite override them.
per_track:
  grounding:
    per_method:
      lpi_plus: {router: ridge, route_by: both}
  retrieval:
    eval: {match: content}
    per_method:
      lpi_plus: {router: gaussian}
