// The process that carries a guest's packets while its namespace has rules that frames would skip.
#pragma once

#include "executor/network/namespace.h"
#include "executor/vm/network/helper.h"

namespace runcell::executor::vm {

class RouterProcess {
public:
    // It serves the links that are given, which are up. `taker` gets the guest's end of each.
    RouterProcess(const SupervisorContext& context, const HeldNamespaces& namespaces, MonitorLink& taker,
                  std::vector<protocol::Link> links);
    RouterProcess(const RouterProcess&) = delete;
    ~RouterProcess();

    const std::vector<protocol::Link>& links() const { return links_; }
    const Fd& pidfd() const { return process_.pidfd(); }
    void detach();

private:
    MonitorLink& taker_;
    const std::vector<protocol::Link> links_;
    Process process_;
};

}  // namespace runcell::executor::vm
