"""The rules of rules_pytorch."""

load("//rules/private/cc:compile_commands.bzl", _torch_compile_commands = "torch_compile_commands")
load("//rules/private/cc:macros.bzl", _torch_extension = "torch_extension", _torch_library = "torch_library", _torch_precompiled_header = "torch_precompiled_header")
load("//rules/private/cc:op_set.bzl", _torch_op_set = "torch_op_set")
load("//rules/private/doctor:doctor.bzl", _torch_doctor = "torch_doctor")
load("//rules/private/embed:deploy_binary.bzl", _deploy_binary = "deploy_binary", _deploy_test = "deploy_test")
load("//rules/private/embed:embedded_interpreter.bzl", _embedded_interpreter = "embedded_interpreter")
load("//rules/private/pypi:torch_locks.bzl", _torch_locks = "torch_locks")
load("//rules/private/python:torch_py_binary.bzl", _torch_py_binary = "torch_py_binary", _torch_pytest = "torch_pytest")
load("//rules/private/shipping:bundle.bzl", _deploy_bundle = "deploy_bundle")
load("//rules/private/shipping:wheel.bzl", _torch_wheel = "torch_wheel")
load("//rules/private/shipping:wheel_matrix.bzl", _torch_wheel_matrix = "torch_wheel_matrix")
load("//rules/private/shipping:wheel_test.bzl", _torch_wheel_test = "torch_wheel_test")
load("//rules/private/toolchain:accelerator.bzl", _torch_accelerator = "torch_accelerator")

deploy_binary = _deploy_binary
deploy_bundle = _deploy_bundle
deploy_test = _deploy_test
embedded_interpreter = _embedded_interpreter
torch_accelerator = _torch_accelerator
torch_compile_commands = _torch_compile_commands
torch_doctor = _torch_doctor
torch_extension = _torch_extension
torch_library = _torch_library
torch_locks = _torch_locks
torch_op_set = _torch_op_set
torch_precompiled_header = _torch_precompiled_header
torch_py_binary = _torch_py_binary
torch_pytest = _torch_pytest
torch_wheel = _torch_wheel
torch_wheel_matrix = _torch_wheel_matrix
torch_wheel_test = _torch_wheel_test
