/* The namespace torch_deploy, with its classes' type information. */
{
  global: _ZN12torch_deploy*; _ZNK12torch_deploy*; _ZNKR12torch_deploy*; _ZT?N12torch_deploy*;
  local: *;
};
