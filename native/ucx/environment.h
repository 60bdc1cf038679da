// Variables that UCX must see while it loads, and that nothing must see afterwards.
#pragma once

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <initializer_list>
#include <list>
#include <string>
#include <vector>

namespace ringlane {

// setenv and unsetenv free or shift the array that getenv may be reading on another thread. This points
// `environ` at a new array instead, and keeps every array that a reader could still have.
class TemporaryEnvironment {
 public:
  // Each entry is "NAME=value", and counts only if the user has not set that name.
  explicit TemporaryEnvironment(std::initializer_list<const char*> defaults) {
    for (const char* entry : defaults) {
      const std::string text(entry);
      if (!getenv(text.substr(0, text.find('=')).c_str())) ours_.push_back(const_cast<char*>(entry));
    }
    Publish(ours_);
  }
  ~TemporaryEnvironment() { Publish({}); }

 private:
  // Makes the environment `entries`, and all that is there now and is not ours.
  void Publish(std::vector<char*> entries) {
    static auto& published = *new std::list<std::vector<char*>>;
    for (char** entry = environ; entry && *entry; entry++) {
      if (std::find(ours_.begin(), ours_.end(), *entry) == ours_.end()) entries.push_back(*entry);
    }
    entries.push_back(nullptr);
    __atomic_store_n(&environ, published.emplace_back(std::move(entries)).data(), __ATOMIC_RELEASE);
  }

  std::vector<char*> ours_;
};

}  // namespace ringlane
