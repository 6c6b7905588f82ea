#pragma once

int acme_devices(void);
