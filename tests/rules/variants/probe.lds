{
  global: probe_main;
  local: *;
};
