#pragma once

#include <sched.h>
#include <unistd.h>

#include "base/file.h"
#include "base/process.h"
#include "test/support/scratch.h"

namespace runcell::test {

// Runs each test in a new network namespace, with its loopback up.
class InNetworkNamespace : public testing::Test {
protected:
    void SetUp() override {
        if (::geteuid() != 0) GTEST_SKIP() << "only root can make a network namespace and come back";
        check(::unshare(CLONE_NEWNET), "make a network namespace");
        shell("ip link set lo up");
    }

    void TearDown() override {
        if (::geteuid() == 0) check(::setns(original_.get(), CLONE_NEWNET), "leave the network namespace");
    }

    static std::string shell(const std::string& script) {
        return output_of("/bin/sh", {"sh", "-ec", script}, {"PATH=/usr/sbin:/usr/bin:/sbin:/bin"});
    }

private:
    Fd original_ = open_file("/proc/self/ns/net", O_RDONLY);
};

}  // namespace runcell::test
