static int unit = 1;
int ones() { return unit; }
