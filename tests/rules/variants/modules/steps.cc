extern "C" int next_step() {
  static int count = 0;
  return ++count;
}
