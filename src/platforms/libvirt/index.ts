import { Refusal } from '../../schema/problem.ts';
import type { Platform } from '../driver.ts';
import { Daemon } from './daemon.ts';
import { createDriver } from './driver.ts';
import { rules } from './vm/rules.ts';
import { Client } from './wire/client.ts';
import { parseUri, UriError } from './wire/uri.ts';

export const platform: Platform<'libvirt'> = {
  rules,
  open({ uri, storage }, { env, log }) {
    try {
      const target = uri || env.LIBVIRT_DEFAULT_URI || 'qemu:///system';
      const client = new Client(target, {
        trace: (call) => log(`libvirt: ${call}`),
      });
      const daemon = new Daemon(client, storage || undefined, parseUri(target).session);
      return createDriver(daemon);
    } catch (error) {
      if (!(error instanceof UriError)) throw error;
      throw new Refusal({
        path: ['uri'],
        message: `${uri ? 'This' : 'LIBVIRT_DEFAULT_URI'} cannot be used: ${error.message}.`,
      });
    }
  },
};
