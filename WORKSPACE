workspace(name = "tideline")

load("//tools:repositories.bzl", "tideline_repositories")
load("//tools:stub_repositories.bzl", "tideline_stub_repositories")

tideline_repositories()

tideline_stub_repositories()
