import type { Client } from './client.ts';
import { flagAt, itemsAt, type Ref, textAt } from './data.ts';
import { ignoring, isFault } from './fault.ts';

/** Those of these privileges that the user has on at least one of the entities. */
export async function grantedOn(
  { session, properties }: Client,
  entity: readonly Ref[],
  privId: readonly string[],
  signal?: AbortSignal,
): Promise<Set<string | undefined>> {
  const own = await properties.require(await session.manager('sessionManager', signal), ['currentSession'], signal);
  const request = { entity, sessionId: textAt(own, 'currentSession', 'key'), privId };
  const manager = await session.manager('authorizationManager', signal);
  const answers = await session.call('HasPrivilegeOnEntities', manager, request, { signal, repeatable: true });
  const all = itemsAt(answers).flatMap((answer) => itemsAt(answer, 'privAvailability'));
  return new Set(all.filter((each) => flagAt(each, 'isGranted')).map((each) => textAt(each, 'privId')));
}

/** False also where the server will not say. */
export async function lacksPrivilege(client: Client, entity: Ref, id: string, signal?: AbortSignal): Promise<boolean> {
  const refusal = ignoring('NotSupported', 'NotImplemented', 'MethodNotFound');
  const granted = await grantedOn(client, [entity], [id], signal).catch((error) =>
    isFault(error, 'NoPermission') ? new Set() : refusal(error),
  );
  return granted?.has(id) === false;
}
