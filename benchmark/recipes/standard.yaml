# Mends what makes a result of the released code wrong. The default.
# It is the settings' own defaults, so it overrides nothing.
