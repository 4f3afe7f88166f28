#include "proxy/masker.h"

#include <gtest/gtest.h>

#include <random>

namespace runcell::proxy {
namespace {

std::string random_text(std::mt19937& random, std::size_t size) {
    std::string text;
    while (text.size() < size) text += random() % 4 == 0 ? "secret" : std::string(1, "sec.ret"[random() % 7]);
    return text;
}

std::string frame(int flags, std::string_view payload) {
    std::string head(1, static_cast<char>(flags));
    if (payload.size() > 125) head += {126, static_cast<char>(payload.size() >> 8)};
    return head.append(1, static_cast<char>(payload.size())).append(payload);
}

TEST(Masker, OnlyWhatMayBeginASecretIsHeldBack) {
    const Patterns patterns = {"secret"};
    Masker masker(patterns);
    masker.add("a secret, a sec");
    EXPECT_EQ(masker.take(), "a ******, a ");
    masker.add("ond");
    EXPECT_EQ(masker.take(), "second");
}

TEST(Masker, HoweverAWebSocketsMessageIsCutItComesOutMaskedInTheSameFrames) {
    const Patterns patterns = {"secret"};
    std::mt19937 random(1);
    for (int round = 0; round < 300; ++round) {
        const std::string text = random_text(random, 400);
        std::string masked = text, sent, expected, got;
        mask(masked, patterns);
        for (std::size_t at = 0, size = 0; at < text.size(); at += size) {
            size = random() % (round % 2 == 0 ? 5 : 200);
            const int flags = at + size >= text.size() ? 0x80 : 0;
            const bool pings = random() % 5 == 0;
            sent += frame(flags, text.substr(at, size)) + (pings ? frame(0x89, "secret") : "");
            expected += frame(flags, masked.substr(at, size)) + (pings ? frame(0x89, "******") : "");
        }
        WebSocketMasker masker(patterns);
        for (std::size_t at = 0, size = 0; at < sent.size(); at += size)
            got += masker.pass(sent.substr(at, size = random() % 40));
        ASSERT_EQ(got, expected) << "round " << round;
    }
}

}  // namespace
}  // namespace runcell::proxy
