// A library that few commands need, and that an ordinary start should therefore not load.
#pragma once

#include <dlfcn.h>

#include "base/error.h"

namespace runcell {

class SharedLibrary {
public:
    // `purpose` begins the error: "<purpose> <name>, which cannot be loaded".
    SharedLibrary(const char* name, std::string_view purpose)
        : name_(name), handle_(::dlopen(name, RTLD_NOW | RTLD_LOCAL)) {
        if (handle_ == nullptr) fail("{} {}, which cannot be loaded", purpose, name);
    }

    void* find(const char* symbol) const {
        void* address = ::dlsym(handle_, symbol);
        if (address == nullptr) fail("{} is too old: it lacks {}", name_, symbol);
        return address;
    }

private:
    const char* name_;
    void* handle_;
};

// The function of this name, with the type that its header declares.
#define FUNCTION_OF(library, function) reinterpret_cast<decltype(&::function)>((library).find(#function))

}  // namespace runcell
