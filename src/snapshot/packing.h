// Files that a clone must have to itself, on their way into a checkpoint and out of it.
#pragma once

#include "fs/stage/layers.h"
#include "snapshot/image_writer.h"

namespace runcell::snapshot {

PackedContents pack_contents(ImageWriter& image, const Fd& file);
void unpack_contents(const Image& image, const PackedContents& contents, const Fd& file);

PackedStage pack_stage(ImageWriter& image, const Fd& store);  // The folder with its upper tree and journal.
void unpack_stage(const Image& image, const PackedStage& stage, const fs::StageFolders& fresh);

}  // namespace runcell::snapshot
