import { expect, test } from 'vitest';
import { Catalogue } from '../../../src/platforms/libvirt/volumes/catalogue.ts';
import { findVolume } from '../../../src/platforms/libvirt/volumes/pools.ts';
import { ErrorCode, LibvirtError } from '../../../src/platforms/libvirt/wire/errors.ts';

test('a pool that is stopped during a search through all pools fails no one', async () => {
  const ref = { name: 'going', uuid: '' };
  const client = {
    async call(procedure: string) {
      if (procedure === 'connectListAllStoragePools') return [ref];
      throw new LibvirtError(ErrorCode.operationInvalid, "storage pool 'going' is not active");
    },
  };
  const listing = await new Catalogue(client, async () => [{ ref, path: '/going' }]).read();
  expect([listing.volumes.size, listing.isPartial, await findVolume(client, 'disk')]).toEqual([0, true, undefined]);
});
