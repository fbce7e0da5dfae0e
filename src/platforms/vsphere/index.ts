import type { Platform } from '../driver.ts';
import { createDriver } from './driver.ts';
import { rules } from './vm/rules.ts';
import { Client } from './wire/client.ts';
import { resolveSettings } from './wire/settings.ts';

export const platform: Platform<'vsphere'> = {
  rules,
  open: (settings, { env, log }) => createDriver(new Client(resolveSettings(settings, env), log)),
};
