exports_files(["deps"])
