// The VMs in a state file.
import { readFile } from 'node:fs/promises';
import { buffer } from 'node:stream/consumers';
import { legacyHookDecode } from '@exodus/bytes/encoding-lite.js';
import { type Handover, handoverOf, OTHER_PROVIDER_TYPES } from '../../resources/guest/other-providers.ts';
import { inputAt, isObject } from '../../schema/inputs.ts';
import { messageOf } from '../../schema/problem.ts';
import { quote } from './hcl.ts';

export interface StateInstance {
  readonly type: string;
  readonly address: string;
  /** The address without any key, which is that of its block. */
  readonly block: string;
  readonly provider: string;
  /** The parts of its address that the user chose, for a new name. */
  readonly label: string;
  readonly attributes: unknown;
  readonly isTainted: boolean;
}

export interface OldVm extends StateInstance {
  readonly handover: Handover;
}

function listAt(value: unknown, name: string): unknown[] {
  const list = inputAt(value, [name]);
  return Array.isArray(list) ? list : [];
}

function parseState(content: Buffer): unknown {
  try {
    // PowerShell's `>` writes UTF-16.
    return JSON.parse(legacyHookDecode(content));
  } catch {
    // The parser's own message would quote the file, which may hold secrets.
    return undefined;
  }
}

/** `-` is standard input. */
export async function readInstances(path: string): Promise<StateInstance[]> {
  const state = parseState(await (path === '-' ? buffer(process.stdin) : readFile(path)));
  if (!isObject(state) || state.version !== 4) {
    const source = path === '-' ? 'Standard input' : path;
    throw new Error(`${source} is not a plain state file of version 4. Get one with "tofu state pull".`);
  }
  const resources = listAt(state, 'resources').filter((resource) => inputAt(resource, ['mode']) === 'managed');
  return resources.flatMap((resource) => {
    const [module = '', type = '', name = ''] = ['module', 'type', 'name'].map((key) =>
      String(inputAt(resource, [key]) ?? ''),
    );
    const current = listAt(resource, 'instances').filter((instance) => !inputAt(instance, ['deposed']));
    return current.map((instance) => {
      const key = inputAt(instance, ['index_key']);
      const index = key === null ? '' : `[${typeof key === 'string' ? quote(key) : key}]`;
      return {
        type,
        address: `${module && `${module}.`}${type}.${name}${index}`,
        block: `${module && `${module.replace(/\[("(\\.|[^"\\])*"|\d+)\]/g, '')}.`}${type}.${name}`,
        provider: /"(.*?)"/.exec(String(inputAt(resource, ['provider'])))?.[1] ?? '',
        label: `${module.replace(/(^|\.)module\./g, ' ')} ${name} ${key ?? ''}`,
        attributes: inputAt(instance, ['attributes']),
        isTainted: inputAt(instance, ['status']) === 'tainted',
      };
    });
  });
}

/** One whose state names no VM, as after a failed create, is reported and left out. */
export function oldVmsIn(
  instances: readonly StateInstance[],
  onUnidentified: (address: string, reason: string) => void = () => {},
): OldVm[] {
  return instances
    .filter(({ type }) => OTHER_PROVIDER_TYPES.includes(type))
    .flatMap((instance) => {
      try {
        return { ...instance, handover: handoverOf(instance.type, instance.attributes) };
      } catch (error) {
        onUnidentified(instance.address, messageOf(error));
        return [];
      }
    });
}

/** Ids of volumes that the old configuration kept apart from their VMs, which therefore must not come to own them. */
export function separateVolumesIn(instances: readonly StateInstance[]): Set<string> {
  const volumes = instances.flatMap(({ type, attributes }) => {
    if (type === 'libvirt_volume') return ['id', 'key', 'path'].map((name) => inputAt(attributes, [name]));
    if (type !== 'vsphere_virtual_machine') return [];
    const kept = listAt(attributes, 'disk').filter(
      (disk) => inputAt(disk, ['attach']) || inputAt(disk, ['keep_on_remove']),
    );
    return kept.map((disk) => inputAt(disk, ['path']));
  });
  return new Set(volumes.filter((volume) => typeof volume === 'string'));
}
