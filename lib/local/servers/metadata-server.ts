import { randomUUID } from 'node:crypto';
import { createServer } from 'node:http';
import type { Market } from '../../core/names.ts';
import { LOCAL_ACCOUNT, LOCAL_REGION } from '../environment.ts';
import { type LocalServer, listen } from './emulators.ts';

/** The server reads this object at each request, so a change to it shows at once. */
export interface InstanceFacts {
  readonly id: string;
  readonly zone: string;
  readonly market: Market;
  readonly launchedAt: number;
  /** Leave this out for an instance whose metadata does not show its tags. */
  readonly group?: string;
  readonly targetState?: string;
  readonly interruptionAt?: number;
  readonly rebalanceAt?: number;
}

type SpotFacts = Pick<InstanceFacts, 'interruptionAt' | 'rebalanceAt'>;

function metadataPages(instance: InstanceFacts, spot: SpotFacts): Record<string, string | undefined> {
  const notice = (at: number | undefined, field: string, rest = {}): string | undefined =>
    at === undefined ? undefined : JSON.stringify({ ...rest, [field]: new Date(at).toISOString() });
  return {
    '/latest/meta-data/spot/instance-action': notice(spot.interruptionAt, 'time', { action: 'terminate' }),
    '/latest/meta-data/events/recommendations/rebalance': notice(spot.rebalanceAt, 'noticeTime'),
    '/latest/dynamic/instance-identity/document': JSON.stringify({
      accountId: LOCAL_ACCOUNT,
      region: LOCAL_REGION,
      availabilityZone: instance.zone,
      instanceId: instance.id,
      instanceType: 't4g.micro',
      pendingTime: new Date(instance.launchedAt).toISOString(),
    }),
    '/latest/meta-data/instance-id': instance.id,
    '/latest/meta-data/instance-life-cycle': instance.market,
    '/latest/meta-data/tags/instance/aws:autoscaling:groupName': instance.group,
    '/latest/meta-data/autoscaling/target-lifecycle-state': instance.targetState,
  };
}

/** Serves one instance's metadata. It requires an IMDSv2 token. */
export function startMetadata(instance: InstanceFacts, spot: SpotFacts = instance): Promise<LocalServer> {
  const token = randomUUID();
  return listen(
    createServer(({ method, url = '', headers }, response) => {
      const reply = (status: number, body = ''): void => void response.writeHead(status).end(body);
      if (method === 'PUT' && url === '/latest/api/token') {
        return headers['x-aws-ec2-metadata-token-ttl-seconds'] ? reply(200, token) : reply(400);
      }
      if (headers['x-aws-ec2-metadata-token'] !== token) return reply(401);
      const page = metadataPages(instance, spot)[url];
      return reply(page === undefined ? 404 : 200, page);
    }),
  );
}
