// The parts of scripts/http-cache-tests that need Node.
import fs from 'node:fs'
import net from 'node:net'

const [command, suite, ...rest] = process.argv.slice(2)

function freePort () {
  const server = net.createServer().listen(0, '127.0.0.1', () => {
    console.log(String(server.address().port))
    server.close()
  })
}

// The suite's server binds every interface and has no setting for it.
async function serve (address) {
  const [host, port] = address.split(':')
  const listen = net.Server.prototype.listen
  net.Server.prototype.listen = function () { return listen.call(this, port, host) }
  Object.assign(process.env, { npm_config_protocol: 'http', npm_config_port: port, npm_config_pidfile: 'server.pid' })
  process.chdir(suite)
  await import(`${suite}/server/server.mjs`)
}

// As in the suite's own report, a test passes only if those that it depends on do.
async function score (folder, ...caches) {
  const groups = (await import(`${suite}/tests/index.mjs`)).default
  const tests = new Map(groups.flatMap(group => group.tests).filter(test => !test.browser_only).map(test => [test.id, test]))
  const ofKind = kind => [...tests.values()].filter(test => (test.kind ?? 'required') === kind).map(test => test.id)
  const [required, optimal] = [ofKind('required'), ofKind('optimal')]
  const table = {}
  for (const cache of caches) {
    const results = JSON.parse(fs.readFileSync(`${folder}/${cache}.json`))
    const passes = id => results[id] === true && (tests.get(id).depends_on ?? []).every(passes)
    table[cache] = {
      [`required (${required.length})`]: required.filter(passes).length,
      [`optimal (${optimal.length})`]: optimal.filter(passes).length
    }
    if (cache === 'levee') console.log('Required tests that levee does not pass:', required.filter(id => !passes(id)))
  }
  console.table(table)
}

await { 'free-port': freePort, serve, score }[command](...rest)
