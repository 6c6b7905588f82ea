cmake_minimum_required(VERSION 3.16)
project(Scores CXX)

find_package(TorchDeploy REQUIRED)
add_executable(scores scores.cc)
target_link_libraries(scores PRIVATE TorchDeploy::runtime)
