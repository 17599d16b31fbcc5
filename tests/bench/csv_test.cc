#include <gmock/gmock.h>

#include <string>

#include "tests/bench/scratch_file.h"

extern "C" {
#include "bench/common/csv.h"
#include "bench/common/file.h"
}

namespace {

using testing::EndsWith;
using testing::HasSubstr;

bool AddRow(void *context, const char *const *fields, bench_error *error) {
  uint64_t bytes = 0;
  if (!bench_parse_number("bytes", fields[1], 5000, &bytes, error)) return false;
  *static_cast<std::string *>(context) += fields[0] + ("=" + std::to_string(bytes)) + " ";
  return true;
}

// The rows, or the refusal.
std::string ReadPath(const char *path) {
  const char *const columns[] = {"op", "bytes"};
  std::string rows;
  bench_error error;
  return bench_csv_read(path, columns, 2, AddRow, &rows, &error) ? rows : error.message;
}

std::string Read(const std::string &contents) { return ReadPath(ScratchFile(contents).path()); }

std::string Widen(const std::u16string &text, bool big_endian) {
  std::string bytes;
  for (const char16_t unit : text) {
    bytes += static_cast<char>(big_endian ? unit >> 8 : unit);
    bytes += static_cast<char>(big_endian ? unit : unit >> 8);
  }
  return bytes;
}

TEST(Csv, EverySpellingGivesTheSameRows) {
  for (const char *contents : {
           "op,bytes\na,1\nb,20\n",
           "op,bytes\na,1\nb,20",
           "op,bytes\r\na,1\r\nb,20\r\n\x1a",
           "op,bytes\ra,1\rb,20\r",
           "\xef\xbb\xbfop,bytes\na,1\nb,20\n",
           "op;bytes\na;1,0\nb;20,00\n",
           "op\tbytes\na\t1\nb\t20\n",
           "op|bytes\na|+1\nb|20.0\n",
           "BYTES,Op\n1,a\n20,b\n",
           "\"op\",\"bytes\"\n\"a\", \" 1\" \n\"b\",\"20\"\n",
           " op , bytes \n a ,\t1\xc2\xa0\n b , 20\n",
           "\n\nop,bytes,,\n\na,1,,\n,,,\n  \nb,20\n\n",
           "My \"trace\", op by op\n\"unclosed\nsep=;\nop;bytes\na;1\nb;20\n",
           "note,op,bytes\n\"two\nlines, \"\"quoted\"\"\",a,1\n,b,20\n",
           "op,bytes\na,1\n# a comment\n\xef\xbb\xbfop,bytes\nb,20\n",
       }) {
    EXPECT_EQ(Read(contents), "a=1 b=20 ") << contents;
  }
}

TEST(Csv, ReadsUtf16InEitherByteOrder) {
  for (const bool big_endian : {false, true}) {
    EXPECT_EQ(Read(Widen(u"\ufeffop\tbytes\r\n\u00e9\u20ac\t1\r\n", big_endian)),
              "\u00e9\u20ac=1 ");
    EXPECT_EQ(Read(Widen(u"op,bytes\n\U0001f30a,1\n", big_endian)), "\U0001f30a=1 ");
    EXPECT_THAT(Read(Widen(u"op,bytes\na,12", big_endian).substr(0, 25)),
                HasSubstr("not UTF-8 or UTF-16 text"));
    EXPECT_EQ(Read(Widen(u"op,bytes\na,1\n", big_endian)), "a=1 ");
  }
}

TEST(Csv, NamesABadRowWithItsLineAndCause) {
  const std::string start = "title\r\n\r\nop,bytes\r\n\"two\r\nlines\",1\r\n";
  EXPECT_THAT(Read(start + "b,x\n"), HasSubstr("sample.csv: line 6: bytes is 'x'"));
  EXPECT_THAT(Read(start + "b\n"), EndsWith("line 6: bytes has no value"));
  EXPECT_THAT(Read(start + "b,5001\n"),
              EndsWith("line 6: bytes is 5001, but must be at most 5000"));
  EXPECT_THAT(Read(start + "b,1,024\n"), HasSubstr("line 6: the row has 3 fields"));
  EXPECT_THAT(Read(start + "\"b,1\nc,2\n"), EndsWith("line 6: a quote is never closed"));
  EXPECT_THAT(Read(start + "b,\"1\"2\n"), EndsWith("line 6: text follows a closing quote"));
  EXPECT_THAT(Read(start + std::string(300, ',') + "1"), EndsWith("line 6: more than 256 fields"));
}

TEST(Csv, ASpreadsheetErrorIsNotAComment) {
  EXPECT_THAT(Read("bytes,op\n#N/A,a\n"), HasSubstr("line 2: bytes is '#N/A'"));
}

TEST(Csv, RefusesNumbersThatCouldBeMisread) {
  uint64_t value = 0;
  bench_error error;
  for (const char *text :
       {"1.000", "1,000", "1 000", "1.5", "-1", "1e3", "0x10", "+", "18446744073709551616"}) {
    EXPECT_FALSE(bench_parse_number("n", text, UINT64_MAX, &value, &error)) << text;
  }
  ASSERT_TRUE(bench_parse_number("n", "18446744073709551615", UINT64_MAX, &value, &error));
  EXPECT_EQ(value, UINT64_MAX);
}

TEST(Csv, ExplainsABadHeader) {
  EXPECT_THAT(Read(""), EndsWith("found no header with the columns op, bytes"));
  EXPECT_THAT(Read("a,1\n"), EndsWith("found no header with the columns op, bytes"));
  EXPECT_THAT(Read("title\nop;size\n"), HasSubstr("line 2: the header has no column 'bytes'"));
  EXPECT_THAT(Read("op,bytes,OP\n"), EndsWith("line 1: the column 'op' appears twice"));
}

TEST(Csv, RefusesWhatIsNotAReadableTextFile) {
  EXPECT_THAT(Read(std::string("PK\3\4\0\0\0\0", 8)), HasSubstr("not UTF-8 or UTF-16 text"));
  const ScratchFile file("");
  EXPECT_THAT(ReadPath(file.folder()), HasSubstr("cannot read it"));
  EXPECT_THAT(ReadPath((std::string(file.path()) + "x").c_str()), HasSubstr("cannot open it"));
}

TEST(Csv, RefusesMoreThanTheLimit) {
  const ScratchFile file("op,bytes\n");
  ASSERT_EQ(truncate(file.path(), (BENCH_FILE_LIMIT_MIB << 20) + 1), 0);
  EXPECT_THAT(ReadPath(file.path()), EndsWith("larger than the limit of 64 MiB"));
  EXPECT_THAT(ReadPath("/dev/zero"), EndsWith("larger than the limit of 64 MiB"));
}

TEST(Csv, RelativePathsStartWhereBazelRunWasTyped) {
  const ScratchFile file("op,bytes\na,1\n");
  setenv("BUILD_WORKING_DIRECTORY", file.folder(), 1);
  EXPECT_EQ(ReadPath("sample.csv"), "a=1 ");
  unsetenv("BUILD_WORKING_DIRECTORY");
}

}  // namespace
