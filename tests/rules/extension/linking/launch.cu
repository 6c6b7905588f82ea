int launch(float) { return 1; }
