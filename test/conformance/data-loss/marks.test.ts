// The tests of lost data rest on marks that follow a volume's content. These show, without Steady, that they do.
import { expect } from 'vitest';
import { platform } from '../platform.ts';
import { view } from '../scenario.ts';
import { data, dataScenario } from './support.ts';

dataScenario('a mark follows its data, and not the name', async (s) => {
  const [name, other] = [s.name('marked'), s.name('other')];
  await data.makeVm(name, 2);
  const { scsi0, scsi1 } = (await view(name)).disks;
  const [first, second] = [await data.mark(scsi0.volume), await data.mark(scsi1.volume)];
  expect(await data.markOn(scsi0.volume)).toBe(first);

  await data.snapshot(name, 'before');
  expect(await data.snapshots(name)).toEqual(['before']);
  await data.revert(name, 'before');
  await data.deleteSnapshot(name, 'before');
  expect(await data.snapshots(name)).toEqual([]);
  await data.grow(scsi0.volume, 2048);
  const moved = await data.move(name, 'scsi0', platform.storages[1]);
  expect((await view(name)).disks.scsi0).toEqual({ volume: moved, sizeMiB: 2048, storage: platform.storages[1] });
  expect(await data.find(first)).toEqual([moved]);

  await data.replaceWithStranger(scsi1.volume);
  expect(await platform.volumeExists(scsi1.volume)).toBe(true);
  expect(await data.find(second)).toEqual([]);

  const { uuid } = await view(name);
  await data.restoreWithNewUuid(name);
  expect((await view(name)).uuid).not.toBe(uuid);
  await data.detach(name, 'scsi0');
  await data.makeVm(other);
  await data.attach(other, 'scsi1', moved);
  const registerAgain = await data.unregister(other);
  expect(await platform.view(other)).toBeUndefined();
  expect(await data.find(first)).toEqual([moved]);
  await registerAgain();

  await platform.outside.powerOn(other);
  const spare = await data.spareStorage(s.name('spare'));
  const third = await data.mark(moved);
  await data.grow(moved, 3072);
  await platform.outside.powerOff(other);
  await platform.outside.powerOn(name);
  const fourth = await data.mark(scsi1.volume);
  const away = await data.move(name, 'scsi1', spare.name);
  await platform.outside.powerOff(name);
  expect(await data.find(third)).toEqual([moved]);
  await spare.takeAway('unmounted');
  expect(await data.find(fourth)).toEqual([away]);
  await spare.bringBack();
  await data.deleteVolume(away);
  expect(await data.markOn(away)).toBeUndefined();
});
