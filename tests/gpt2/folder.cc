#include "tests/gpt2/folder.h"

#include <ftw.h>
#include <sys/wait.h>

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <sstream>
#include <stdexcept>

double Outcome::Figure(const std::string &name) const {
  const size_t at = errors.find("\n" + name + ": ");
  return at == std::string::npos ? NAN : std::stod(errors.substr(at + name.size() + 3));
}

Folder::Folder(const std::string &parent) : path_(parent + "gpt2 XXXXXX") {
  if (!mkdtemp(path_.data())) {
    throw std::runtime_error("cannot make " + path_);
  }
}

Folder::~Folder() {
  const auto erase = [](const char *path, const struct stat *, int, FTW *) { return remove(path); };
  nftw(path_.c_str(), erase, 4, FTW_DEPTH | FTW_PHYS);
}

std::string Folder::Read(const std::string &name) const {
  std::ostringstream contents;
  contents << std::ifstream(Path(name), std::ios::binary).rdbuf();
  return contents.str();
}

void Folder::Write(const std::string &name, const std::string &contents) const {
  std::ofstream(Path(name), std::ios::binary) << contents;
}

void Folder::Write(const Files &files) const {
  Write("config.json", files.config);
  Write("model.safetensors", files.Safetensors());
}

Outcome Folder::Run(const std::string &arguments, const std::string &variables) const {
  const std::string command =
      "unset TIDELINE_LEGACY_SYNC TIDELINE_NO_POOLS; TIDELINE_DRIVER=emulator "
      "TIDELINE_EMULATOR_REPORT=abort TIDELINE_EMULATOR_SCHEDULE=hostile " +
      variables + " examples/gpt2/gpt2 >'" + Path("tokens") + "' 2>'" + Path("errors") + "' '" +
      path_ + "' " + arguments;
  const int status = std::system(command.c_str());
  Outcome outcome = {
      WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status), {}, Read("errors")};
  std::ifstream printed(Path("tokens"));
  for (size_t token; printed >> token;) {
    outcome.tokens.push_back(token);
  }
  return outcome;
}
