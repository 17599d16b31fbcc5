// A file that lasts as long as the object.
#ifndef TESTS_BENCH_SCRATCH_FILE_H_
#define TESTS_BENCH_SCRATCH_FILE_H_

#include <gtest/gtest.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <string>

class ScratchFile {
 public:
  explicit ScratchFile(const std::string &contents) {
    EXPECT_NE(mkdtemp(folder_.data()), nullptr);
    path_ = folder_ + "/sample.csv";
    std::ofstream(path_, std::ios::binary) << contents;
  }
  ScratchFile(const ScratchFile &) = delete;
  ScratchFile &operator=(const ScratchFile &) = delete;
  ~ScratchFile() {
    unlink(path_.c_str());
    rmdir(folder_.c_str());
  }

  const char *folder() const { return folder_.c_str(); }
  const char *path() const { return path_.c_str(); }

 private:
  std::string folder_ = testing::TempDir() + "benchXXXXXX";
  std::string path_;
};

#endif  // TESTS_BENCH_SCRATCH_FILE_H_
