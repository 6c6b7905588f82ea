// A function of a plain library, which returns the expression VALUE, after the text DECLARE.
DECLARE;

extern "C" int call() { return VALUE; }
