import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { parseRequest } from '../../lib/policy/request.ts';
import { eventOf } from '../support/records.ts';

const event = eventOf([{ id: 'i-1' }], 1);

test("the older spellings, AWS's placeholder, repeats and unknown fields are all accepted", () => {
  const pasted = {
    ...eventOf(
      [
        { id: 'i-1', market: 'OnDemand' },
        { id: 'i-1', market: 'OnDemand' },
        { id: 'i-2', market: 'Spot' },
      ],
      [
        ['us-east-1a', 'OnDemand', 2],
        ['us-east-1a', 'on-demand', 1],
        ['us-east-1a', 'Spot', 0],
      ],
    ),
    AutoScalingGroupARN: 'arn:aws-cn:autoscaling:cn-north-1:<account-id>:autoScalingGroup:1:autoScalingGroupName/g',
    HasMoreInstances: true,
    AddedNextYear: {},
  };
  const { request } = parseRequest(pasted, '111122223333');
  expect(request.account).toEqual({ partition: 'aws-cn', region: 'cn-north-1', accountId: '111122223333' });
  expect(request.quotas).toEqual([{ zone: 'us-east-1a', market: 'on-demand', wanted: 3 }]);
  expect([...request.suggested].map(([id, { market }]) => [id, market])).toEqual([
    ['i-1', 'on-demand'],
    ['i-2', 'spot'],
  ]);
  expect(request.hasMoreInstances).toBe(true);
});

test('an event with more zones than any region has keeps each instance in its own', () => {
  const fleet = Array.from({ length: 600 }, (_, index) => ({ id: `i-${index}`, zone: `z${index % 300}` }));
  const { suggested, places } = parseRequest(eventOf(fleet, 1)).request;
  expect([...suggested].map(([id, { zone }]) => ({ id, zone }))).toEqual(fleet);
  expect(places).toHaveLength(300);
});

test("a real account in the event wins over the function's", () => {
  expect(parseRequest(event, '111122223333').request.account.accountId).toBe('000000000000');
});

test.each([
  [null, /^The event: .*null/],
  [{}, /^AutoScalingGroupName: missing/],
  [{ ...event, AutoScalingGroupARN: 'workers' }, /^AutoScalingGroupARN: Expected the ARN/],
  [{ ...event, Cause: 'BOREDOM' }, /^Cause: .*BOREDOM/],
  [{ ...event, Instances: undefined }, /^Instances: missing/],
  [{ ...event, Instances: [{ ...event.Instances[0], InstanceId: 'i-1/../i-2' }] }, /^Instances\.0\.InstanceId/],
  [eventOf([{ id: 'i-1' }, { id: 'i 2' }], 1), /^Instances\.1\.InstanceId/],
  [{ ...event, Instances: [...event.Instances, null] }, /^Instances\.1: /],
  [eventOf([{ id: 'i-1' }, { id: 'i-2', zone: 7 }], 1), /^Instances\.1\.AvailabilityZone/],
  [eventOf([], -1), /^CapacityToTerminate\.0\.Capacity/],
  [eventOf([], 1.5), /^CapacityToTerminate\.0\.Capacity/],
  [eventOf([], '1'), /^CapacityToTerminate\.0\.Capacity/],
])('malformed event %# names the field', (input, problem) => {
  expect(parseRequest(input)).toMatchObject({ kind: 'malformed', problem: expect.stringMatching(problem) });
});

test('no value in place of a required field is taken for a request, or throws', async () => {
  const junk = fc.anything().filter((value) => typeof value !== 'string' && !Array.isArray(value));
  await fc.assert(
    fc.property(fc.constantFrom(...Object.keys(event)), junk, (field, value) => {
      expect(parseRequest({ ...event, [field]: value }).kind).toBe('malformed');
    }),
  );
});
