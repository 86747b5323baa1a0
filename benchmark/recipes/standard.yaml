# Mends what makes a result of the released code wrong. The default.
# Every run starts from these settings, so the backbone, the method and the suite override them.
per_track:
  retrieval:
    eval: {match: content}
