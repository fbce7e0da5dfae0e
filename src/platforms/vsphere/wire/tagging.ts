// vCenter's tags, which only its REST API knows. A plain name is a tag in the category `steady`;
// `category:name` is one in any other.

import pMap from 'p-map';
import type { HttpsClient, HttpsReply } from '../../shared/https.ts';
import { retry, unlessAborted } from '../../shared/waiting.ts';
import { Batcher } from './batcher.ts';
import { type Data, itemsAt, listAt, textAt, type Value } from './data.ts';
import { ATTEMPTS, exchange } from './session.ts';
import type { Settings } from './settings.ts';
import { SharedWork } from './shared-work.ts';

export const OWN_CATEGORY = 'steady';
const SESSION = '/rest/com/vmware/cis/session';
const TAGGING = '/rest/com/vmware/cis/tagging';
const TAGS_PER_REQUEST = 100;

interface Request {
  readonly method: 'GET' | 'POST';
  readonly path: string;
  readonly body?: Data;
  /** False where sending it twice would not be the same as once. */
  readonly repeatable?: boolean;
}

function objectId(vm: string): Data {
  return { type: 'VirtualMachine', id: vm };
}

function texts(value: Value, ...path: string[]): string[] {
  return listAt(value, ...path).filter((item) => typeof item === 'string');
}

export class Tagging {
  readonly #token = new SharedWork(() => this.#logIn());
  readonly #attached = new Batcher<string, ReadonlyMap<string, string[]>>((vms) => this.#listAttached(vms));
  #attachedToAll = new SharedWork(() => this.#listAllAttached());
  readonly #described = new Map<string, SharedWork<Value>>();
  /** Tags are made one at a time, so that VMs that share a new tag do not race to make it. */
  #making: Promise<unknown> = Promise.resolve();

  constructor(
    private readonly https: HttpsClient,
    private readonly settings: Settings,
  ) {}

  /** With `mayShare` it goes by one listing of all VMs' tags, which lasts until this process changes a tag. */
  async namesOn(vm: string, signal: AbortSignal, mayShare = false): Promise<string[]> {
    return [...(await unlessAborted(this.#idsByName(vm, mayShare), signal)).keys()].sort();
  }

  /** Makes missing tags, and the category `steady`. */
  async set(vm: string, names: readonly string[], signal: AbortSignal): Promise<void> {
    const present = await unlessAborted(this.#idsByName(vm), signal);
    const added: string[] = [];
    for (const name of names.filter((each) => !present.has(each))) {
      const made = this.#making.then(() => this.#ensureTag(name));
      this.#making = made.catch(() => undefined);
      added.push(await unlessAborted(made, signal));
    }
    // Detach first: a category may allow only one of its tags on a VM.
    for (const [name, id] of present) if (!names.includes(name)) await this.#associate('detach', id, vm);
    for (const id of added) await this.#associate('attach', id, vm);
  }

  /** Whether the category that a `category:name` tag asks for exists. */
  async hasCategoryFor(name: string, signal: AbortSignal): Promise<boolean> {
    return !name.includes(':') || (await unlessAborted(this.#categoryFor(name), signal)) !== undefined;
  }

  async logOut(signal: AbortSignal): Promise<void> {
    const pending = this.#token.started;
    if (!pending) return;
    this.#token.forget(pending);
    const headers = { 'vmware-api-session-id': await unlessAborted(pending, signal) };
    await this.https.request({ method: 'DELETE', path: SESSION, headers, signal });
  }

  async #idsByName(vm: string, mayShare = false): Promise<Map<string, string>> {
    const ids = (await (mayShare ? this.#attachedToAll.get() : this.#attached.ask(vm))).get(vm) ?? [];
    const named = ids.map(async (id): Promise<[string, string]> => {
      const tag = await this.#describe('tag', id);
      const category = textAt(await this.#describe('category', textAt(tag, 'category_id') ?? ''), 'name');
      return [`${category === OWN_CATEGORY ? '' : `${category}:`}${textAt(tag, 'name')}`, id];
    });
    return new Map(await Promise.all(named));
  }

  async #listAttached(vms: readonly string[]): Promise<Map<string, string[]>> {
    const path = '/tag-association?~action=list-attached-tags-on-objects';
    const found = await this.#send({ method: 'POST', path, body: { object_ids: [...new Set(vms)].map(objectId) } });
    return new Map(itemsAt(found).map((each) => [textAt(each, 'object_id', 'id') ?? '', texts(each, 'tag_ids')]));
  }

  async #listAllAttached(): Promise<Map<string, string[]>> {
    const tags = texts(await this.#send({ method: 'GET', path: '/tag' }));
    const path = '/tag-association?~action=list-attached-objects-on-tags';
    const byVm = new Map<string, string[]>();
    for (let start = 0; start < tags.length; start += TAGS_PER_REQUEST) {
      const body = { tag_ids: tags.slice(start, start + TAGS_PER_REQUEST) };
      for (const tag of itemsAt(await this.#send({ method: 'POST', path, body }))) {
        for (const object of itemsAt(tag, 'object_ids').filter(({ type }) => type === 'VirtualMachine')) {
          const vm = textAt(object, 'id') ?? '';
          byVm.set(vm, [...(byVm.get(vm) ?? []), textAt(tag, 'tag_id') ?? '']);
        }
      }
    }
    return byVm;
  }

  #describe(kind: 'tag' | 'category', id: string): Promise<Value> {
    const path = `/${kind}/id:${encodeId(id)}`;
    const shared = this.#described.get(path) ?? new SharedWork(() => this.#send({ method: 'GET', path }));
    this.#described.set(path, shared);
    return shared.get();
  }

  async #listed(kind: 'tag' | 'category', request: Request): Promise<{ id: string; name: string }[]> {
    const named = async (id: string): Promise<{ id: string; name: string }> => ({
      id,
      name: textAt(await this.#describe(kind, id), 'name') ?? '',
    });
    // A few at a time: the tagging service throttles its clients.
    return pMap(texts(await this.#send(request)), named, { concurrency: 8 });
  }

  async #categoryFor(tag: string): Promise<{ id: string; name: string } | undefined> {
    const all = await this.#listed('category', { method: 'GET', path: '/category' });
    const fitting = all.filter(({ name }) => (tag.includes(':') ? tag.startsWith(`${name}:`) : name === OWN_CATEGORY));
    return fitting.sort((a, b) => b.name.length - a.name.length)[0];
  }

  async #ensureTag(tag: string): Promise<string> {
    const category = await this.#categoryFor(tag);
    if (!category && tag.includes(':')) throw new Error(`vCenter has no category for the tag ${JSON.stringify(tag)}.`);
    const spec = { name: OWN_CATEGORY, description: '', cardinality: 'MULTIPLE', associable_types: ['VirtualMachine'] };
    const categoryId =
      category?.id ?? (await this.#create('category', spec, async () => (await this.#categoryFor(tag))?.id));
    const name = tag.includes(':') ? tag.slice(`${category?.name}:`.length) : tag;
    const find = async (): Promise<string | undefined> => {
      const path = `/tag/id:${encodeId(categoryId)}?~action=list-tags-for-category`;
      return (await this.#listed('tag', { method: 'POST', path })).find((each) => each.name === name)?.id;
    };
    return (await find()) ?? this.#create('tag', { name, description: '', category_id: categoryId }, find);
  }

  /** Another run may make the same thing at the same moment; then `find` sees it. */
  async #create(kind: 'tag' | 'category', spec: Data, find: () => Promise<string | undefined>): Promise<string> {
    try {
      return String(
        await this.#send({ method: 'POST', path: `/${kind}`, body: { create_spec: spec }, repeatable: false }),
      );
    } catch (error) {
      return (await find()) ?? Promise.reject(error);
    }
  }

  async #associate(action: 'attach' | 'detach', tag: string, vm: string): Promise<void> {
    const path = `/tag-association/id:${encodeId(tag)}?~action=${action}`;
    await this.#send({ method: 'POST', path, body: { object_id: objectId(vm) } }).finally(() => {
      this.#attachedToAll = new SharedWork(() => this.#listAllAttached());
    });
  }

  #send({ method, path, body, repeatable = true }: Request): Promise<Value> {
    const content = method === 'POST' ? JSON.stringify(body ?? {}) : undefined;
    let hasExpired = false;
    const send = async (): Promise<Value> => {
      hasExpired = false;
      const pending = this.#token.get();
      const headers = { 'vmware-api-session-id': await pending, 'content-type': 'application/json' };
      const reply = await exchange(this.https, { method, path: TAGGING + path, headers, body: content }, repeatable);
      hasExpired = reply.status === 401;
      if (hasExpired) this.#token.forget(pending);
      return resultOf(reply, `${method} ${path}`);
    };
    return retry(send, { when: (_error, attempt) => hasExpired && attempt < ATTEMPTS, firstMs: 0 });
  }

  async #logIn(): Promise<string> {
    const credentials = Buffer.from(`${this.settings.user}:${this.settings.password}`).toString('base64');
    const headers = { authorization: `Basic ${credentials}`, 'vmware-use-header-authn': 'true' };
    return String(
      resultOf(await exchange(this.https, { method: 'POST', path: SESSION, headers, body: '' }, true), 'the login'),
    );
  }
}

function encodeId(id: string): string {
  return encodeURIComponent(id).replaceAll('%3A', ':');
}

function resultOf(reply: HttpsReply, action: string): Value {
  let parsed: Data | undefined;
  try {
    parsed = reply.body.toString().trim() === '' ? {} : (JSON.parse(reply.body.toString()) ?? {});
  } catch {
    parsed = undefined;
  }
  if (parsed && reply.status < 300) return parsed.value;
  const messages = itemsAt(parsed, 'value', 'messages').map((each) => textAt(each, 'default_message'));
  const advice = reply.status === 403 ? ['Grant the user the "vSphere Tagging" privileges.'] : [];
  const reason = textAt(parsed, 'type')?.split('.').at(-1) ?? reply.reason;
  throw new Error(
    [`vCenter's tagging service refused ${action} (HTTP ${reply.status}, ${reason}).`, ...messages, ...advice].join(
      ' ',
    ),
  );
}
