"""The providers of rules_pytorch, for rules of your own."""

load(
    "//rules/private/cc:providers.bzl",
    _TorchAcceleratorInfo = "TorchAcceleratorInfo",
    _TorchExtensionInfo = "TorchExtensionInfo",
    _TorchLibraryInfo = "TorchLibraryInfo",
)

TorchAcceleratorInfo = _TorchAcceleratorInfo
TorchExtensionInfo = _TorchExtensionInfo
TorchLibraryInfo = _TorchLibraryInfo
