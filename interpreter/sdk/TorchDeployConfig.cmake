# find_package(TorchDeploy) defines the target TorchDeploy::runtime.
if(TARGET TorchDeploy::runtime)
  return()
endif()

include(CMakeFindDependencyMacro)
find_dependency(Threads)

get_filename_component(_torch_deploy_root "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
add_library(TorchDeploy::runtime SHARED IMPORTED)
set_target_properties(TorchDeploy::runtime PROPERTIES
  IMPORTED_LOCATION "${_torch_deploy_root}/lib/libtorch_deploy.so"
  IMPORTED_SONAME libtorch_deploy.so
  INTERFACE_COMPILE_FEATURES cxx_std_17
  INTERFACE_INCLUDE_DIRECTORIES "${_torch_deploy_root}/include"
  INTERFACE_LINK_LIBRARIES Threads::Threads)
unset(_torch_deploy_root)
