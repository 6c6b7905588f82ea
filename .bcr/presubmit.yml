bcr_test_module:
  module_path: tests/e2e/smoke
  matrix:
    platform: [ubuntu2204, ubuntu2404]
    bazel: [7.x, 8.x, 9.x]
  tasks:
    smoke:
      name: Build an extension, and embed an interpreter
      platform: ${{ platform }}
      bazel: ${{ bazel }}
      test_targets: [//...]
