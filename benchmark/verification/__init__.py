"""`verify-method`: a method's contract, checked on miniature backbones."""
