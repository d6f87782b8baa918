#pragma once

// libjpeg's headers, in the order that they need.

#include <cstdio>

#include <jpeglib.h>

#include <jerror.h>
