import { expect, test } from 'vitest';
import { findOverlays, findVolume } from '../../../src/platforms/libvirt/volumes/pools.ts';
import { ErrorCode, LibvirtError } from '../../../src/platforms/libvirt/wire/errors.ts';

test('a pool that is stopped during a search through all pools fails no one', async () => {
  const client = {
    async call(procedure: string) {
      if (procedure === 'connectListAllStoragePools') return [{ name: 'going', uuid: '' }];
      throw new LibvirtError(ErrorCode.operationInvalid, "storage pool 'going' is not active");
    },
  };
  expect([await findOverlays(client, '/images/base'), await findVolume(client, 'disk')]).toEqual([[], undefined]);
});
