"""What PyInstaller cannot see in the code: the bundled models and recipes, and modules that are imported by name."""

from PyInstaller.utils.hooks import collect_data_files, collect_submodules

from fixcore.backends import BACKENDS

datas = collect_data_files("fixcore", includes=["models/*", "training/recipes/*.toml"])
hiddenimports = [
    "fixcore.export",
    *(f"fixcore.backends.{name}" for name in BACKENDS),
    *(f"fixcore.kernels.{name}" for name in ("cpu_crop", "reference", "triton_crop")),
    *collect_submodules("imagecodecs", lambda name: "._" in name and "__" not in name),  # Loaded on first use.
]
