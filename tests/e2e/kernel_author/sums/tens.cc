// The tests edit this file.
int tens() { return 10; }
