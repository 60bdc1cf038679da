#include "base/poller.h"

#include <sys/epoll.h>
#include <sys/timerfd.h>

namespace ringlane {
namespace {

void Control(int epoll, int operation, int fd, uint32_t events, Pollable* source) {
  epoll_event event{};
  event.events = events;
  event.data.ptr = source;
  Checked(epoll_ctl(epoll, operation, fd, &event), "epoll_ctl");
}

}  // namespace

Poller::Poller() : epoll_(Checked(epoll_create1(EPOLL_CLOEXEC), "epoll_create1")) {}

void Poller::Add(int fd, uint32_t events, Pollable* source) {
  Control(epoll_.get(), EPOLL_CTL_ADD, fd, events, source);
}

void Poller::Change(int fd, uint32_t events, Pollable* source) {
  Control(epoll_.get(), EPOLL_CTL_MOD, fd, events, source);
}

// Closing is not enough: a child between fork and exec keeps the registration alive.
void Poller::Remove(int fd) { epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, fd, nullptr); }

void Poller::Dispatch() {
  epoll_event events[kBatch];
  const int count = epoll_wait(epoll_.get(), events, kBatch, 0);
  for (int i = 0; i < count; i++) static_cast<Pollable*>(events[i].data.ptr)->OnReady(events[i].events);
}

Timer::Timer(Poller& poller)
    : fd_(Checked(timerfd_create(CLOCK_BOOTTIME, TFD_CLOEXEC | TFD_NONBLOCK), "timerfd_create")) {
  poller.Add(fd_.get(), EPOLLIN, this);
}

void Timer::FireBy(Nanos when) {
  if (due_ != 0 && due_ <= when) return;
  due_ = when;
  const itimerspec time{{0, 0}, {when / kSecond, when % kSecond}};
  Checked(timerfd_settime(fd_.get(), TFD_TIMER_ABSTIME, &time, nullptr), "timerfd_settime");
}

void Timer::OnReady(uint32_t) {
  if (!ReadCounter(fd_.get())) return;
  due_ = 0;
  fired_ = true;
}

}  // namespace ringlane
