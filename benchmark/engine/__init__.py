"""One run, from its settings to its folder: launch, train, evaluate, predict."""
