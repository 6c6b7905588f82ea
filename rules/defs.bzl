"""The rules of rules_pytorch."""

load("//rules/private:deploy_binary.bzl", _deploy_binary = "deploy_binary", _deploy_test = "deploy_test")
load("//rules/private:embedded_interpreter.bzl", _embedded_interpreter = "embedded_interpreter")
load("//rules/private:torch_py_binary.bzl", _torch_py_binary = "torch_py_binary", _torch_pytest = "torch_pytest")

deploy_binary = _deploy_binary
deploy_test = _deploy_test
embedded_interpreter = _embedded_interpreter
torch_py_binary = _torch_py_binary
torch_pytest = _torch_pytest
