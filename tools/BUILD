exports_files([
    "deps",
    "merge_tests",
])

config_setting(
    name = "separate_tests",
    define_values = {"merge_tests": "0"},
    visibility = ["//visibility:public"],
)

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
