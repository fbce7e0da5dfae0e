// What reading, planning and applying an object have in common.

import { marksConflict } from '../../guests/volumes.ts';
import type { Refreshed } from '../../lifecycle/ledger.ts';
import type { Session } from '../../lifecycle/session.ts';
import type { Limit } from '../../lifecycle/task.ts';
import type { Call, ObjectValue } from '../../plugin/api.ts';
import { type Findings, type Inputs, isObject } from '../../schema/inputs.ts';
import { type Problem, refuseIfAny } from '../../schema/problem.ts';
import { mapValues, readTree, type Tree } from '../../schema/tree.ts';
import type { Context, Fields, Memory, ObjectType } from './object-type.ts';

export class ObjectOperations<C extends Fields, Found> {
  constructor(
    readonly session: Session,
    readonly type: ObjectType<C, Found>,
  ) {}

  read(written: Inputs): Findings & { settings: Tree<C> } {
    const findings: Findings = { problems: [], unknown: [] };
    const settings = readTree(this.type.fields, written, findings);
    if (findings.problems.length + findings.unknown.length === 0) {
      findings.problems.push(...(this.type.check?.(settings) ?? []));
    }
    return { ...findings, settings };
  }

  /** Neither a plan nor state may hold these. */
  writeOnlyIn(config: Inputs | null): Inputs {
    const fields = Object.entries(this.type.fields).filter(([, field]) => field.node === 'field' && field.writeOnly);
    return Object.fromEntries(fields.map(([name]) => [name, config?.[name] ?? null]));
  }

  /** Undefined also if a stranger has its name. */
  async find(state: ObjectValue, context: Context): Promise<Found | undefined> {
    const found = await this.type.find(state, context);
    if (found === undefined) return undefined;
    const { memory } = context;
    const { mark, outputs } = this.type.describe(found);
    const isInPlace = outputs.id === state.id;
    if (isInPlace && marksConflict(memory.mark, mark)) return undefined;
    if (mark || !isInPlace) memory.mark = { ...(isInPlace ? memory.mark : {}), ...mark };
    return found;
  }

  run<T>(
    call: Call,
    written: Inputs,
    memory: Memory,
    limit: Limit,
    work: (context: Context) => Promise<T>,
  ): Promise<T> {
    refuseIfAny(this.platformProblems());
    const { session } = this;
    return session.run(call, this.subjectOf(written), limit, (task) => work({ session, task, memory }));
  }

  platformProblems(): Problem[] {
    const [{ onlyOn, noun }, { platform }] = [this.type, this.session];
    if (!onlyOn || !platform || platform === onlyOn) return [];
    const message = `steady_${noun} works only on ${onlyOn}. On ${platform}, name an existing ${noun} in the VM.`;
    return [{ path: [], message }];
  }

  subjectOf({ name, id }: Inputs): string {
    const label = [name, id].find((each) => typeof each === 'string');
    return label ? `${this.type.noun} "${label}"` : `a new ${this.type.noun}`;
  }

  /** Local storages of different hosts can each have a volume of one id. */
  keyOf({ id, current_host: host }: Inputs): string {
    return `${this.type.noun} ${id} ${host}`;
  }

  /** What a tainted one and its successor have in common. */
  labelOf({ name, url, file, size }: Inputs): Pick<Refreshed, 'noun' | 'label'> {
    return { noun: this.type.noun, label: String(name ?? url ?? file ?? size) };
  }
}

export function memoryIn(privateState: unknown): Memory {
  const { seen, imported, mark, owners, content } = isObject(privateState) ? privateState : ({} as Inputs);
  return {
    seen: isObject(seen) ? seen : undefined,
    imported: imported === true || undefined,
    mark: isObject(mark) ? mapValues(mark, String) : undefined,
    content: isObject(content) ? mapValues(content, String) : undefined,
    owners: Array.isArray(owners) ? owners.map(String) : undefined,
  };
}
