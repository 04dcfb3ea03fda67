/* Finds the tensors of a first model that averaging would corrupt: those of an opaque type, and the parts of
 * a quantised weight. A quantised weight is a tensor of codes, often several to an integer, beside the scales
 * that give them their meaning. Only their names, or config.json, tell these from ordinary integers and
 * floats. */
#pragma once

#include "server/model/roles.h"

/* Fails with FA_INVALID, and the flags to add, if the run would average such a tensor. */
bool fa_check_quantised(const fa_roles *roles, fa_error *err);
