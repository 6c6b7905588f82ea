#pragma once

namespace torch_deploy::internal {

// Throws, naming the limit, if the process has no room for `count` more interpreters with torch.
// Running out later would abort it.
void CheckRoomForInterpreters(int count);

}  // namespace torch_deploy::internal
