import { readFile } from 'node:fs/promises';
import { children, parseXml, text, type XmlElement } from '../../src/platforms/shared/xml.ts';
import { readSeed } from '../../src/sandbox/storage/seed-iso.ts';
import type { Json } from '../support/cli-output.ts';
import { storedXml, virsh } from './virsh.ts';

function takenApart(node: XmlElement): Json {
  return { [node.name]: [{ ...node.attributes }, text(node), children(node).map(takenApart)] };
}

export async function storedText(type: string, state: Json) {
  const dump = {
    steady_network: () => virsh('net-dumpxml', state.id),
    steady_storage: () => virsh('pool-dumpxml', state.id),
    steady_snapshot: () => virsh('snapshot-dumpxml', state.vm_id, '--snapshotname', state.name),
  }[type];
  const xml = await (dump?.() ?? storedXml(state.id));
  const iso = /file='([^']*-seed[^']*\.iso)'/.exec(xml)?.[1];
  return { xml: takenApart(parseXml(xml)), seed: iso && readSeed(await readFile(iso)) };
}
