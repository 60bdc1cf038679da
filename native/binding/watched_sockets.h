// The sockets that an application thread waits for itself, behind one descriptor: bells, and handshakes.
#pragma once

#include <sys/epoll.h>

#include <unordered_map>

#include "base/poller.h"
#include "base/socket.h"

namespace ringlane {

class WatchedSockets {
 public:
  int fd() const { return poller_.fd(); }

  // Only changes are reported, so a socket that has ended costs nothing more.
  void Add(uint32_t id, std::shared_ptr<Socket> socket, bool bell) {
    const int fd = socket->fd();
    Watch& watch = watches_.try_emplace(id, *this, id, std::move(socket), bell).first->second;
    poller_.Add(fd, EPOLLIN | EPOLLET | (bell ? 0u : EPOLLOUT), &watch);
  }

  void Remove(uint32_t id) {
    if (const auto entry = watches_.extract(id)) poller_.Remove(entry.mapped().socket->fd());
  }

  // The ids of some that are ready. It clears those that are bells.
  const std::vector<uint32_t>& TakeReady() {
    ready_.clear();
    poller_.Dispatch();
    return ready_;
  }

 private:
  struct Watch final : Pollable {
    Watch(WatchedSockets& owner, uint32_t id, std::shared_ptr<Socket> socket, bool bell)
        : owner(owner), id(id), socket(std::move(socket)), bell(bell) {}

    void OnReady(uint32_t) override {
      if (bell) socket->Clear();
      owner.ready_.push_back(id);
    }

    WatchedSockets& owner;
    const uint32_t id;
    const std::shared_ptr<Socket> socket;
    const bool bell;
  };

  Poller poller_;
  std::unordered_map<uint32_t, Watch> watches_;
  std::vector<uint32_t> ready_;
};

}  // namespace ringlane
