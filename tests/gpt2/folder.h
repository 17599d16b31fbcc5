// A temporary checkpoint folder, and runs of the example on it.
#ifndef TESTS_GPT2_FOLDER_H_
#define TESTS_GPT2_FOLDER_H_

#include "tests/gpt2/model.h"

struct Outcome {
  int status;  // 128 plus its number, after a signal.
  std::vector<size_t> tokens;
  std::string errors;

  // The number on a line of --stats, or NaN.
  double Figure(const std::string &name) const;
};

class Folder {
 public:
  explicit Folder(const std::string &parent);
  Folder(const Folder &) = delete;
  Folder &operator=(const Folder &) = delete;
  ~Folder();

  std::string Path(const std::string &name) const { return path_ + "/" + name; }
  std::string Read(const std::string &name) const;
  void Write(const std::string &name, const std::string &contents) const;
  void Write(const Files &files) const;

  // Both are shell words. The default driver is the emulator, where a finding ends the program.
  Outcome Run(const std::string &arguments, const std::string &variables = "") const;

 private:
  std::string path_;
};

#endif  // TESTS_GPT2_FOLDER_H_
