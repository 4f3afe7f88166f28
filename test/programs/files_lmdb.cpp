// files_lmdb FILE   commits each line of its input to an LMDB database, and prints all that it then holds
#include <lmdb.h>

#include <iostream>

#include "test/programs/files.h"

namespace runcell::test {
namespace {

void expect(int result) {
    if (result != MDB_SUCCESS) fail("{}", ::mdb_strerror(result));
}

void commit_lines(const char* path) {
    MDB_env* store = nullptr;
    expect(::mdb_env_create(&store));
    expect(::mdb_env_open(store, path, MDB_NOSUBDIR, 0644));
    for (std::string line; std::getline(std::cin, line);) {
        MDB_txn* change = nullptr;
        MDB_dbi table = 0;
        MDB_cursor* cursor = nullptr;
        MDB_val key{line.size(), line.data()}, value = key;
        expect(::mdb_txn_begin(store, nullptr, 0, &change));
        expect(::mdb_dbi_open(change, nullptr, 0, &table));
        expect(::mdb_put(change, table, &key, &value, 0));
        expect(::mdb_cursor_open(change, table, &cursor));
        std::string keys;
        while (::mdb_cursor_get(cursor, &key, &value, MDB_NEXT) == MDB_SUCCESS)
            keys.append(static_cast<const char*>(key.mv_data), key.mv_size);
        expect(::mdb_txn_commit(change));
        write_all(STDOUT_FILENO, keys + '\n');
    }
    ::mdb_env_close(store);
}

}  // namespace
}  // namespace runcell::test

int main(int count, char** arguments) {
    using namespace runcell::test;
    return count == 2 ? report_failure([&] { commit_lines(arguments[1]); }) : 2;
}
