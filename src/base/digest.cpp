#include "base/digest.h"

#include <sha2.h>

#include "base/error.h"
#include "base/file.h"

namespace runcell {

std::string sha256(std::string_view bytes) {
    char text[SHA256_DIGEST_STRING_LENGTH];
    return ::SHA256Data(reinterpret_cast<const std::uint8_t*>(bytes.data()), bytes.size(), text);
}

std::string stamp_of(const std::string& path) {
    struct stat status {};
    check(::stat(path.c_str(), &status), "stat", path);
    return format("{} {} {} {}.{};", status.st_dev, status.st_ino, status.st_size, status.st_ctim.tv_sec,
                  status.st_ctim.tv_nsec);
}

std::string sha256_of_file(const std::string& path, const std::string& cache) {
    const std::string name = sha256(path), stamp = stamp_of(path);
    std::string digest;
    try {
        const Fd folder = open_private_folder(cache);
        const std::string known = read_if_exists(name, folder.get()).value_or("");
        if (known.starts_with(stamp) && known.size() == stamp.size() + name.size())
            return known.substr(stamp.size());
        digest = sha256(read_file(path, AT_FDCWD, SIZE_MAX));
        replace_file(name, stamp + digest, folder);
    } catch (const std::runtime_error&) {
        if (digest.empty()) digest = sha256(read_file(path, AT_FDCWD, SIZE_MAX));
    }
    return digest;
}

}  // namespace runcell
