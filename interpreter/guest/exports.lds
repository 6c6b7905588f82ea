{
  global: torch_deploy_guest;
  local: *;
};
