exports_files(["deps"])

config_setting(
    name = "sanitized",
    define_values = {"sanitize": "1"},
    visibility = ["//visibility:public"],
)

config_setting(
    name = "bundling",
    define_values = {"bundle": "1"},
    visibility = ["//visibility:public"],
)
