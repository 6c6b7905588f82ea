#pragma once

#include <string>
#include <string_view>
#include <utility>

namespace torch_deploy::loader {

// An open file, closed with this object.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor();

  // An empty file that lives in memory alone. `name` shows in /proc/PID/maps.
  static Descriptor InMemory(const std::string& name);

  // Where the open files have paths, with a closing slash. Throws LoadError without /proc.
  static std::string Folder();

  int number() const { return number_; }
  // Leaves the closing to somebody else.
  void Release() { number_ = -1; }
  void Write(size_t offset, std::string_view bytes) const;

 private:
  int number_;
};

}  // namespace torch_deploy::loader
